"""Joins a diagnosis to simulated trials: does the fall come back with its cause, and does a fix hold against it?"""
