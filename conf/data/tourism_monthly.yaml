# 366 monthly series of the Tourism competition; horizon 24.
# Only the name is set, so that data.path=FILE inherits nothing from this set. table.yaml has the other keys.
defaults: [table, _self_]

name: tourism_monthly
