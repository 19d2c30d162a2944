"""The mathematics and the learner. Nothing here imports Beam or a Google client."""
