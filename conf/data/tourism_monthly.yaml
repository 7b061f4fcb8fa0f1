# 366 monthly series of the Tourism competition; horizon 24.
# Only the name is set, so that data.path=FILE inherits nothing from this set.
defaults: [base_data, _self_]

name: tourism_monthly
