"""Signals: channels of numbers at an even rate. The units are windows."""
