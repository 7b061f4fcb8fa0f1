# Every data setting. The built-in sets include this file. docs/data.md explains how a table is read.
# Null means that tftexp works the value out from the table; `tftexp check FILE` shows what it finds.
defaults: [base_data, _self_]

name: null                # a built-in set; ignored once `path` is set
path: null                # your table, or a folder of Parquet files
dataset: null             # or file.py:function, which returns your frame and its TimeSeriesDataSet
future: null              # a second table with the known covariates of the steps to forecast
horizon: null             # steps to forecast; your own table needs it

# The columns' roles. Each takes a name or a list.
target: null              # what to forecast
time: null                # the time column, or its parts such as [year, month]
ids: null                 # what tells series apart; [] for a single series
static: null              # covariates with one value per series
known: null               # covariates whose future is known
past: null                # covariates known only up to the present
categorical: null         # covariates that are categories, though they look like numbers
censored: null            # a column that marks stock-outs, where the target is only a lower bound
holidays: null            # a country code such as US or DE-BY
bounds: null              # the range of the target, such as [0, 100] or [null, 100]

# Time
freq: null                # a pandas alias such as h, D or MS; `step` for whole numbers
season: null              # steps in a seasonal cycle
dayfirst: null            # whether 01/02/2024 is 1 February
time_format: null         # a strptime format
timezone: null            # such as Europe/Berlin
week_label: null          # whether a week's date is its start or its end
week_numbering: null      # iso or us, for a table with week numbers

# Missing and repeated values
na_values: null           # further markers of a missing value, such as -200; [] recognises no number as one
ends_in_zeros: false      # whether a last horizon of zeros in every series is real
fill: null                # a step without a row is 0 (zero), not observed (mask) or never occurs (closed)
duplicates: error         # rows that share a series and a step: error, sum, mean or last
spellings: null           # labels such as Nord and NORD are one (merge) or two (keep)

# The file
layout: null              # long, columns, rows or grid
separator: null           # the character between fields, or `tab`
decimal: null             # point or comma
encoding: null            # Python's name for it
header_row: null          # the row with the column names, from 1; 0 for none
sheet: null               # the sheet of a workbook
max_steps: null           # replaces the built-in limit on the steps of all series together

# Training and scoring
batch_size: null          # windows in a training step, over all devices together: 64, or fewer for a long horizon
split: null               # cut all series at the same times (date), or each from its own end (series)
test_origins: null        # horizons held out at the end
test_start: null          # or the date on which the test begins, for all series
validation_origins: null  # horizons before the test period, on which trials are scored

# The size of validation and of the test, where their origins are not given
held_out_share: 0.15          # the most of a typical series that each takes
held_out_year_share: 0.21     # or a whole year, if that is at most this share
split_windows: 120            # about how many windows each gets when there are few series
split_points: 20000           # fewer, if those would hold more steps than this
max_validation_windows: 2048  # of more, validation takes a sample
max_test_points: 1000000      # further test origins only within this many steps
max_covariates: 300           # a table with more is refused
