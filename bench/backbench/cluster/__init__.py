"""A lab of machines, each with a Dask worker. Nothing else imports Dask."""
