"""Run from a checkout: python -m benchmarks.NAME"""
