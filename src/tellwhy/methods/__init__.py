"""The explanation methods: their forward passes, objectives and stages."""
