template: |-
  Work through this problem. End with a line that reads "The answer is" and then your answer.

  {problem}
