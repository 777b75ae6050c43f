template: |-
  {problem}

  Reason step by step, and put the final answer in \boxed{}.
