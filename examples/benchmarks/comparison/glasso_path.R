# The graphical lasso at each level, with an unpenalised diagonal. It prints its seconds, and writes the matrices.
arguments <- commandArgs(trailingOnly = TRUE)
numbers <- function(name) readBin(path <- file.path(arguments[1], name), "double", file.size(path) / 8)
S <- numbers("S")
S <- matrix(S, sqrt(length(S)))
seconds <- system.time(fits <- lapply(numbers("levels"), function(rho) {
  glasso::glasso(S, rho, thr = as.numeric(arguments[2]), penalize.diagonal = FALSE)$wi
}))
writeBin(unlist(fits), file.path(arguments[1], "path"))
cat(seconds[["elapsed"]])
