hub: Rowan/hellaswag
split: validation  # the test split has no answers
train_split: train
problem_column: ctx
answer_column: label
choices_column: endings
answer_as: from_0
rewrite: hellaswag
scoring: likelihood
likelihood_prompt: plain
metric: acc_norm
