"""Looking into a fitted model: reasons for its predictions, doubtful labels, and a report."""
