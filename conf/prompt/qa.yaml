# For base models and few-shot prompts. The stop string ends a run-on into a new question.
template: |-
  Question: {problem}
  Answer:
stop: ["Question:"]
