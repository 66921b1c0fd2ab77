"""Ridge, logistic regression, the elastic net and the SVM, with their nested searches."""
