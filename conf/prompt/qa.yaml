# For base models and few-shot prompts. The stop string ends a run-on into a new question.
name: qa
template: |-
  Question: {problem}
  Answer:
stop: ["Question:"]
