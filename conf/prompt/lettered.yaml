# Multiple choice with no reasoning: the letter is scored by likelihood, or generated.
template: |-
  Question: {problem}
  {choices}
  Answer:
stop: ["Question:"]
