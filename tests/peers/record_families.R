# Stores glmnet's coefficients for the further families on data.csv. In this folder: Rscript record_families.R
library(glmnet)
library(survival)

data <- read.csv("data.csv")
X <- as.matrix(data[1:6])
amount <- exp(data$y / 3)
count <- floor(amount)
time <- 4 + ceiling(4 / amount)
glmnet.control(epsnr = 1e-14, mxitnr = 1000)
net <- function(y, family, ...) as.vector(glmnet(X, y, family, lambda = 0.05, control = list(thresh = 1e-18), ...)$beta)
answers <- list(
  poisson = net(count, "poisson"),
  gamma = net(amount, Gamma("log")),
  tweedie = net(count, statmod::tweedie(1.3, 0), alpha = 0.4),
  negative_binomial = net(count, MASS::negative.binomial(2)),
  trials = net(cbind(2 - data$kind %% 3, data$kind %% 3), "binomial"),
  cox = net(stratifySurv(Surv(time - 3.5, time, data$kind > 0), data$label + 1), "cox", cox.ties = "efron")
)
record <- list(version = as.character(packageVersion("glmnet")), answers = answers)
jsonlite::write_json(record, "glmnet_families.json", digits = 8, auto_unbox = TRUE, pretty = TRUE)
