"""Scores, reports and listening tests."""
