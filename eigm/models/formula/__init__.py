"""The GLMM with any fixed terms and groups, written as a formula."""
