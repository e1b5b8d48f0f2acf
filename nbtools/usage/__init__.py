"""Tokens and cost: rows, prices, budgets, tables and plots."""
