# glmnet's side of cross_validation.py.
suppressMessages(library(glmnet))
given <- commandArgs(trailingOnly = TRUE)
stored <- sapply(c("X", "y", "levels"), simplify = FALSE, function(name) {
  where <- file.path(given[1], name)
  readBin(where, numeric(), file.size(where) %/% 8)
})
X <- matrix(stored$X, nrow = length(stored$y))
glmnet.control(fdev = 0, devmax = 1) # every level is solved
requests <- file("stdin", open = "r")
repeat {
  request <- scan(requests, character(), nlines = 1, quiet = TRUE)
  if (!length(request)) break
  started <- Sys.time()
  with_options <- function(run, ...) {
    suppressWarnings(run(
      X, stored$y, family = given[2], lambda = stored$levels, standardize = FALSE, maxit = 1e7,
      thresh = as.numeric(request[1]), ...
    ))
  }
  if (request[2] == "path") {
    writeBin(as.numeric(as.matrix(coef(with_options(glmnet)))), file.path(given[1], "path"))
  } else {
    with_options(cv.glmnet, nfolds = 10)
  }
  cat(difftime(Sys.time(), started, units = "secs"), "\n")
  flush(stdout())
}
