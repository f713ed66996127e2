"""Trained experts and their demonstrations, installed as mairl.experts."""
