# Writes the Seurat objects in this folder. Run it after make.R, once with SeuratObject 4 and once with 5.
suppressMessages({
  library(Matrix)
  library(SeuratObject)
})

counts <- as(readRDS("matrix.rds"), "CsparseMatrix")
about <- readRDS("sheet.rds")
version <- packageVersion("SeuratObject")$major
keep <- function(object, name) saveRDS(object, paste0(name, ".rds"), compress = "xz")

cells <- CreateSeuratObject(counts, meta.data = about)
cells[["RNA"]] <- AddMetaData(cells[["RNA"]], setNames(LETTERS[1:6], rownames(counts)), "symbol")
cells <- SetAssayData(cells, "data", counts / 2, assay = "RNA")
cells[["ADT"]] <- CreateAssayObject(counts[1:3, ] * 2)
DefaultAssay(cells) <- "ADT"
# Seurat's record of commands holds functions.
cells@misc <- list(a = mean, b = compiler::cmpfun(function(x) x + 1), c = as.environment("package:stats"), d = as.raw(1:3))
keep(cells, paste0("seurat", version))

if (version == 5) {
  first <- CreateSeuratObject(counts[6:2, c(1, 3)], meta.data = about[c(1, 3), ])
  second <- CreateSeuratObject(counts[, c(2, 4)], meta.data = about[c(2, 4), ])
  keep(merge(first, second), "merged")
}
