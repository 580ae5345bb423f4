"""The job of `backbench profile`: where a model's time goes, and where its accuracy is lost."""
