"""The rate table in Delta: its versions, their promotions, and the commits that change it."""
