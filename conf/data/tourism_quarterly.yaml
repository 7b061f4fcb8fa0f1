# 427 quarterly series of the Tourism competition; horizon 8.
# Only the name is set, so that data.path=FILE inherits nothing from this set. table.yaml has the other keys.
defaults: [table, _self_]

name: tourism_quarterly
