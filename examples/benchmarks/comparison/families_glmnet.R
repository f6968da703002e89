# glmnet's side of families.py.
suppressMessages(library(glmnet))
given <- commandArgs(trailingOnly = TRUE)
stored <- sapply(list.files(given[1]), simplify = FALSE, function(name) {
  where <- file.path(given[1], name)
  readBin(where, numeric(), file.size(where) %/% 8)
})
X <- matrix(stored$X, nrow = length(stored$y))
is_cox <- given[2] == "cox"
y <- if (is_cox) stratifySurv(survival::Surv(stored$entry, stored$y, stored$event), stored$strata + 1) else stored$y
family <- switch(given[2], cox = "cox", gamma = Gamma("log"), tweedie = statmod::tweedie(1.5, 0))
requests <- file("stdin", open = "r")
cat("ready\n")
repeat {
  flush(stdout())
  tol <- scan(requests, numeric(), nlines = 1, quiet = TRUE)
  if (!length(tol)) break
  glmnet.control(fdev = 0, devmax = 1, epsnr = 10 * tol, mxitnr = 200) # every level is solved
  started <- Sys.time()
  fit <- suppressWarnings(glmnet(
    X, y, family, lambda = stored$levels, standardize = FALSE, cox.ties = "breslow", control = list(thresh = tol)
  ))
  seconds <- difftime(Sys.time(), started, units = "secs")
  rows <- as.matrix(coef(fit))
  writeBin(as.numeric(if (is_cox) rbind(0, rows) else rows), file.path(given[1], "path"))
  cat(seconds, "\n")
}
