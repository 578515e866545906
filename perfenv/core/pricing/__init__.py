"""The sales model and the decision rule that `Planner` and `Live` share.

`shop` says what may be charged, `model` and `noise` learn from sales, `profit` values prices, and
`rule` decides. Each is a pure function of a shop and its history, and keeps no state.
"""
