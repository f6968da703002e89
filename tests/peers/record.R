# Stores glmnet's and grpreg's coefficients on data.csv. In this folder: Rscript record.R
library(glmnet)
library(grpreg)

data <- read.csv("data.csv")
X <- as.matrix(data[1:6])
groups <- c(1, 1, 1, 2, 2, 3)
factors <- c(1, 2, 0, 1, 3, 0.5)

store <- function(peer, answers) {
  record <- list(version = as.character(packageVersion(peer)), answers = answers)
  jsonlite::write_json(record, paste0(peer, ".json"), digits = 8, auto_unbox = TRUE, pretty = TRUE)
}

net <- function(y, lambda, ...) {
  beta <- glmnet(X, y, lambda = lambda, thresh = 1e-18, maxit = 1e7, ...)$beta
  if (is.list(beta)) unname(sapply(beta, as.vector)) else as.vector(beta)
}
store("glmnet", list(
  lasso = net(data$y, 0.2),
  weighted_rows = net(data$y, 0.2, weights = data$weight),
  unstandardised = net(data$y, 0.2, standardize = FALSE),
  elastic_net = net(data$y, 0.2, alpha = 0.4),
  penalty_factor = net(data$y, 0.2, alpha = 0.4, penalty.factor = factors),
  binomial = net(data$label, 0.05, alpha = 0.4, family = "binomial"),
  multinomial = net(data$kind, 0.05, family = "multinomial"),
  grouped_multinomial = net(data$kind, 0.05, family = "multinomial", type.multinomial = "grouped"),
  mgaussian = net(cbind(data$y, data$y2), 0.2, family = "mgaussian")
))

grouped <- function(y, lambda, ...) {
  unname(grpreg(X, y, groups, lambda = c(10, lambda), eps = 1e-12, max.iter = 1e7, ...)$beta[-1, 2])
}
store("grpreg", list(
  group_lasso = grouped(data$y, 0.2),
  multiplier = grouped(data$y, 0.2, group.multiplier = c(1, 0.5, 3)),
  binomial = grouped(data$label, 0.03, family = "binomial")
))
