# 1,428 monthly series of the M3 competition; horizon 18.
# Only the name is set, so that data.path=FILE inherits nothing from this set. table.yaml has the other keys.
defaults: [table, _self_]

name: m3_monthly
