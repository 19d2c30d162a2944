"""The forecaster's constants. One set serves all streams, and both the plain and the fused form.

A rate is the share of the way to a new value that a fading mean moves. A memory in days is the
time in which an old value's weight falls to 1/e.
"""

# Keeps a divisor above zero, whatever the units of the labels.
TINY = 1e-30

# The fading means of one phase. Each moves once a season.
SLOW_RATE = 0.16
FAST_RATE = 0.35
SHAPE_RATE = 0.03
POOL_RATE = 0.1
# The mean departure at one time of like days moves once a day.
DAILY_RATE = 0.15

# The memories of a series' summary.
LEVEL_DAYS = 14.0
SPREAD_DAYS = 28.0
RECENT_SPREAD_DAYS = 2.0
# The first departures are from a guess and are large, so for two seasons they fade twice as fast.
EARLY_SEASONS = 2
EARLY_SPEED = 2

# What is usual at a tick.
BORROWED_LABELS = 3.0  # What like days and the pool say counts as so many labels of the phase.
UNLIKE_DAY_WEIGHT = 0.05  # How much a weekend says about a working day, and the reverse.
POOL_PRIOR_LABELS = 0.3  # The pool's mean over like days counts as so many labels of a phase.
OFFSET_PRIOR_LABELS = 0.02  # Shrinks a series' difference from the pool towards zero.
FLAT_PRIOR_LABELS = 1e-9  # Makes the shape of an empty pool 1.

# How far a label is believed.
NEAR_HOLIDAY_TRUST = 0.5
FIRST_DAY_LABELS = 24  # At most so many first labels are believed even on a holiday.
MEAN_CLIP_SPREADS = 8.0  # A departure moves the means of its phase by at most this.
RECENT_CLIP_SPREADS = 12.0  # A departure moves the recent departures by at most this.
UNCLIPPED_REPEAT_SHARE = 0.5  # A series that repeats its label this often has no outliers.
POOL_NOISE_FLOOR = 0.3  # A series' weight in the pool is 1 / (this + (spread / level)²).

# A label is wild if its departure is over both of these, once the series has a few labels.
WILD_SPREADS = 30.0
WILD_LEVELS = 10.0
WILD_AFTER_LABELS = 3
# Limits on outliers are divided by the share of labels that are not zero, or by this.
LEAST_BUSY_SHARE = 1e-3
WILD_PATIENCE_TICKS = 3  # A wild series starts afresh after a day, and after no fewer ticks.
COLLAPSED_LEVELS = 1e-3  # A label below this has collapsed, unless it is zero.
# A label is stuck if it repeats and the run's squared departures, in spreads, pass the evidence.
STUCK_EVIDENCE = 40.0
STUCK_CLIP_SPREADS = 5.0
STUCK_REPEAT_SHARE = 0.8  # A series that repeats its label this often is never stuck.
UNLIKELY_RUN = 1e-3  # Nor is one that would repeat its label so many times with a higher chance.
COUNTED_REPEATS = 7  # So many first repeats of a run count towards that share, even if stuck.
STUCK_SEASONS = 4  # A stuck series starts afresh after so long.
SHORTEST_SEASON_TICKS = 7  # The rules for repeats take a shorter season to be this long.
# A label is off if it is over four times or under a quarter of the usual. Only busy phases count.
OFF_FACTOR = 4.0
OFF_BUSY_LEVELS = 0.8
OFF_SEASONS = 0.5  # The memory of the share of labels that are off.
OFF_SHORTEST_SEASON_TICKS = 14
MOST_OFF_SHARE = 0.9  # The series starts afresh here, which takes a little over two seasons.

# A departure is kept for a year in one byte, as YEAR_UNIT × asinh(YEAR_UNIT × departure / level).
YEAR_UNIT = 20.0
LARGEST_YEAR_CODE = 127
YEAR_AGE_DAYS = 340  # A series looks a year back from this age.
YEAR_NEIGHBOURS = 2  # The hours around a tick of last year are so many samples on each side,
YEAR_SAMPLES_A_DAY = 12  # which lie two hours apart.

# Within the terms.
SHAPE_AGE_SEASONS = 2  # A series' own shape is used from this age.
RATIO_PRIOR_LEVELS = 0.1  # Added to the divisor of a relative departure, for the quiet hours.
WEEKEND_SHARE = 2 / 7
# Noisiness is NOISINESS_GAIN × (noise / (noise + NOISY_LEVELS × level) − MEAN_NOISINESS).
NOISY_LEVELS = 0.3
MEAN_NOISINESS = 0.4
NOISINESS_GAIN = 3
YOUNG_LABELS = 4  # The size term `young_series` halves with so many labels.
SIZE_GROWTH = 0.75  # An error grows with this power of the forecast,
SIZE_GROWTH_LEVELS = 10.0  # up to a forecast of so many levels.

# A forecast departs from the usual by at most 3 × (|usual| + level) + 10 × spread.
FARTHEST_LEVELS = 3
FARTHEST_SPREADS = 10
# The size of its error is at most |forecast| + level + 3 × spread.
LARGEST_SIZE_SPREADS = 3
# That size is at least each of these shares.
LEAST_SIZE_OF_NOISE = 0.03
LEAST_SIZE_OF_LIKE_DAYS = 0.1
LEAST_SIZE_OF_LEVEL = 1e-6

# A young series borrows the size of its error from the others. The borrowed size counts as so many
# of its own labels, and no longer counts once the series has NEWCOMER_LABELS.
NEWCOMER_PRIOR_LABELS = 12
NEWCOMER_LABELS = 64
# What is borrowed is for one label. So much of it stays with more, and so much falls with them.
NEWCOMER_LASTING = 0.8
NEWCOMER_FALLING = 0.25
NEWCOMER_PRIORS = (0.3, 0.1, 0.1)  # The weights of its terms.
NEWCOMER_RIDGE = 1.0
NEWCOMER_DAYS = 30.0
NEWCOMER_LEAST_TRUST = 0.5  # A label that counts less is no example of a first label.
LEAST_NEWCOMER_OF_FORECAST = 0.01
LEAST_NEWCOMER_OF_SPREAD = 0.1

# The simple forecasts. A trend's rate is a share of its level's step.
RECENT_MEAN_RATE = 0.1
LONG_MEAN_RATE = 0.01
BUSY_PRIOR_LABELS = 2  # The share of zeros begins as if so many labels had not been zero.
GROWTH_RATE = 0.2
TREND_LEVEL_RATE = 0.7
ADJUSTED_LEVEL_RATE = 0.5
TREND_RATE = 0.1
TREND_DAMPING = 0.98
LEAST_SEASONAL_FACTOR = 0.05  # A quieter phase says nothing of the level, and has a factor of 1.
# This and MOSTLY_ZERO are no simple fractions, which a young series would hit within rounding.
SPARSE_ZERO_SHARE = 0.105  # With more zeros, the long mean has quantiles of its own.
MOST_SIMPLE_LABELS = 1e6

# How a series weighs its candidates.
LOSS_MEMORIES = 6  # The losses fade in so many times the longer of the horizon and the season,
SHORTEST_LOSS_TICKS = 28  # or of this.
SCORED_AGE_SEASONS = 0.5  # Forecasts from a younger series are not scored,
MOST_UNSCORED_TICKS = 84  # unless it is this old.
OUTLYING_ERRORS = 4.0  # A label that all candidates miss by more, in root mean squares, counts less
OUTLYING_AFTER_LABELS = 3  # once so many were scored.
FEWEST_POOL_PRIOR_LABELS = 14  # What all series say counts as a horizon of labels, or as so many.
SHARE_POWER = 8  # A candidate's share goes as its loss to minus this power.
MEAN_ADVANTAGE = 1.12  # The shared model's loss is first divided by one of these.
QUANTILE_ADVANTAGE = 1.08
MOST_LOG_RATIO = 4.0  # Of a candidate's loss to the shared model's,
MOST_POOL_LOG_RATIO = 1.0  # and as one series counts in the pool.
POOL_RATIOS_KEPT = 0.5  # In the time between two of a series' standings.
# Before any evidence, a simple forecast has this log ratio, with the weight of so many series.
FIRST_LOG_RATIO = 0.6
FIRST_RATIO_SERIES = 0.3
MOSTLY_ZERO = 0.505  # A series with a larger share of zeros is wary of candidates that jump.
ZERO_VOTE = 0.5  # A quantile is zero if candidates with this share say so,
SPARSE_ZERO_VOTE = 0.2  # or with this share in such a series.

# The band of a total.
TOTAL_PRIOR_WINDOWS = 4  # What all series say of their errors counts as so many trials of one,
TOTAL_FIRST_WINDOWS = 2  # and for them the two figures below count as so many.
FIRST_ERROR_SQUARE = 1.57  # A normal error's mean square, in units of its size.
FIRST_ERROR_PRODUCT = 0.3  # The mean product of two errors of one trial, in those units.
TOTAL_KEPT = 0.97  # Of a series' sums, from one trial to the next.
TOTAL_DAYS = 90.0

# A series ends once it has been silent for so many seasons, and so many times longer than ever.
SILENT_SEASONS = 10
SILENT_TIMES = 3
CLOSED_SEASONS = 4  # A phase that has never had a row in so many seasons gets no forecast.

# The weight of an example in the regressions.
YOUNG_SEASONS = 3.0  # Before this age a series counts less.
SIZE_POWER = 0.5  # A series counts by this power of its spread over its key's typical spread,
MOST_LOG_SIZE = 2  # with the logarithm of that ratio held within this.
LOG_SIZE_RATE = 0.1  # The rate of that typical spread, for each season.
HUBER_SPREADS = 6.0  # A larger error counts less.
LEVERAGE_SPREADS = 30  # An example whose terms hold a larger departure counts less.
LEAST_UNIT_OF_USUAL = 1e-5  # An example is in units of the spread, or of this share of the usual.
MOST_ERROR_SIZES = 6.0  # The regression of the size sees no larger error.

# The solves. Each term's own shrinkage is in terms.py.
MEAN_RIDGE = 30.0
SIZE_RIDGE = 10
SIZE_SHRINK_DAYS = 0.1
RELATIVE_RIDGE = 1e-9  # Of a term's sum of squares. It keeps any system solvable.
WEIGHTS_DAYS = 500.0
STALE_SHARE = 0.015  # The weights are solved again once this share of the sums' days is new.
LONGEST_PAUSE_DAYS = 30.0  # A longer time between two solves fades the sums no further.

# The histograms of errors. An error is in units of its expected size.
ERROR_BINS = 128
ERROR_UNIT = 0.3  # The bins are even in asinh(error / ERROR_UNIT),
ERROR_BIN_WIDTH = 0.1  # and so wide.
# A forecast near zero has skewed errors, so forecasts of up to 2 sizes, of up to 5, and of more
# have a histogram each.
ERROR_KINDS = 3
SMALL_FORECAST_SIZES = 2
MEDIUM_FORECAST_SIZES = 5
PRIOR_ERRORS = 10  # Laplace's distribution counts as so many errors.
ERRORS_DAYS = 30.0
FEWEST_ERRORS = 300  # A histogram with no more does not fade, so that it knows its tails.
LEAST_SURPRISE = 1e-6

# The terms of the features' effect.
SCALE_SAMPLES = 28  # A numeric feature's centre and scale are set for good from so many values,
SAMPLES_A_SEASON = 50  # which are taken at about this pace.
LONG_TICK_SAMPLES = 8  # With weeks or months, so many must do.
LINEAR_SCALES = 2.0  # Beyond so many scales from its centre a feature counts by its logarithm.
LARGEST_LINE = 4.0
BENDS = 12
BEND_WIDTH = 0.4
# A value counts relative to the series' usual one, as RELATIVE_GAIN × log(value / usual).
RELATIVE_GAIN = 2.0
MOST_RELATIVE = 2.0  # That ratio is held within this and its inverse.
USUAL_NUMBER_DAYS = 365  # The memory of that usual value,
USUAL_NUMBER_LONG_TICKS = 52  # and the same in weeks or months.
CENTRE_PRIOR_LABELS = 15  # A term's mean over all series counts as so many values of one series.
PLACES_A_COLUMN = 24  # For its categories.
MOST_CATEGORY_PLACES = 96

# The regression of the features' effect.
LARGEST_EFFECT = 4.0
SHIFT_SPREADS = 4  # Where the effect is a shift, an effect of 1 moves a label so far.
SHIFT_NEGATIVE_SHARE = 0.02  # The effect is a shift if more of a key's labels are negative.
MOST_RELATIVE_ERROR = 4.0
MOST_WEIGHT_LEVELS = 5.0
MOST_DAY_PARTS = 24  # The usual features are kept for so many parts of a day.
USUAL_FEATURES_RATE = 0.3
USUAL_FEATURES_LABELS = 2  # A part of the day trains the effect once it has had so many.
EFFECT_HUBER_SPREADS = 2.3  # A larger error counts less, so that a spike cannot set the weights.
EFFECT_SPREAD_DAYS = 20.0  # The memory of the regression's own errors in one series.
EFFECT_FIRST_LABELS = 5  # Until a series has so many, those errors are not known.
CLEAR_EFFECT_SPREAD = 0.25  # A series with larger errors says less about the features.
LINE_RIDGE = 11.0
RELATIVE_TERM_RIDGE = 0.2
CATEGORY_RIDGE = 3.0  # And of a count of holidays.
OWN_RIDGE = 0.8  # Shrinks a series' own weights towards the shared ones.
OWN_SWEEPS = 3
MOST_SEASONAL_ADVANTAGE = 100.0
# The penalty on a number's bends starts here, and is then fitted in so many rounds.
BEND_RIDGE = 3.0
BEND_ROUNDS = 3
# It is at least the sum of these two, the second times the bends' mean sum of squares. Otherwise a
# price's bends and its relative term, which are nearly alike, could grow huge and cancel.
LEAST_BEND_RIDGE = 0.05
LEAST_BEND_SHARE = 0.015
BEND_NOISE = 0.018  # The variance of an example with weight 1.
FIRST_BEND_SIZE = 0.015  # Before any evidence a bend's weight is taken to be about this,
FIRST_BEND_WEIGHTS = 4  # as if so many weights had been.
EFFECT_DAYS = 500.0
