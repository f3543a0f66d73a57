"""Parity: did the policy that is thought to have run give the recorded actions?"""
