"""The audit's second part: does some other column of the table, whoever made it, hold the row's own label?"""
