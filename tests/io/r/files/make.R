# Writes the files in this folder: Rscript make.R
# Needs Matrix, edgeR, DESeq2, SingleCellExperiment and bit64.
suppressMessages({
  library(Matrix)
  library(edgeR)
  library(DESeq2)
  library(SingleCellExperiment)
})

genes <- sprintf("ENSG%011d", 1:6)
samples <- c("a", "b", "M\u00fcller", "d")
counts <- matrix(c(0L, 2:24), 6, 4, dimnames = list(genes, samples))
about <- data.frame(
  arm = factor(c("y", "x", NA, "y"), levels = c("y", "x")),
  donor = c("p", NA, "q", "q"),
  age = c(30L, NA, 50L, 60L),
  day = as.Date("2020-02-28") + 0:3,
  row.names = samples
)
symbols <- data.frame(symbol = LETTERS[1:6])
keep <- function(object, name, ...) saveRDS(object, paste0(name, ".rds"), compress = "xz", ...)

saveRDS(counts, "matrix.rds")
saveRDS(counts, "ascii.rds", ascii = TRUE, compress = FALSE, version = 2)
keep(t(counts), "transposed")
keep(unname(counts), "unnamed")
keep(replace(counts, 1, NA), "missing")
keep(data.frame(gene_id = genes, Length = 900, counts, check.names = FALSE, row.names = NULL), "frame")
keep(setNames(as.data.frame(counts), c("a", "a", "b", "c")), "repeated")
keep(as(counts, "CsparseMatrix"), "sparse")
keep(DGEList(counts, samples = about, genes = symbols), "dgelist")
keep(SummarizedExperiment(list(tpm = counts / 2, counts = counts), rowData = symbols, colData = about), "experiment")
ranges <- GRanges("1", IRanges(1:6, width = 9), symbol = symbols$symbol)
keep(SummarizedExperiment(list(counts), rowRanges = setNames(ranges, genes), colData = about), "ranged")
dds <- DESeqDataSet(SummarizedExperiment(list(counts = counts), rowData = symbols, colData = about), ~1)
keep(estimateSizeFactors(dds), "deseq")
cells <- list(counts = as(counts, "CsparseMatrix"), logcounts = counts / 2)
keep(SingleCellExperiment(cells, rowData = symbols, colData = about), "cells")
keep(ExpressionSet(counts, AnnotatedDataFrame(about), AnnotatedDataFrame(data.frame(symbols, row.names = genes))), "eset")
keep(new("EList", list(E = counts, weights = counts / 2, genes = symbols, targets = about, design = diag(4))), "elist")
keep(list(abundance = counts / 2, counts = counts, length = counts * 0 + 900, countsFromAbundance = "no"), "tximport")
keep(about, "sheet")
wide <- data.frame(lapply(as.data.frame(counts), bit64::as.integer64), row.names = genes, check.names = FALSE)
keep(wide, "integer64")
site <- rep(iconv("Z\u00fcrich", "UTF-8", "latin1"), 4)
unmarked <- `Encoding<-`(site, "unknown")
odd <- DataFrame(arm = Rle(about$arm), reads = bit64::as.integer64(c(5e9, NA, 7, 8)), site, unmarked, row.names = samples)
keep(SummarizedExperiment(list(counts), colData = odd), "encoded")
keep(lm(age ~ 1, about), "model")

save(counts, about, file = "one.rda", compress = "bzip2")
tpm <- counts / 2
save(tpm, dds, file = "two.rda", compress = "xz")
save(genes, file = "none.rda")
