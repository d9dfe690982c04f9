"""Ridge, SVM, Nystrom and calibration: arrays in, arrays out."""
