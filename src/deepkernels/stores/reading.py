open_gram=None
