"""Runs scenarios on machines that each have a Dask worker. Nothing else imports Dask."""
