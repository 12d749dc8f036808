"""Linear models: least squares, logistic regression and softmax regression."""
