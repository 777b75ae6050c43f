template: |-
  {problem}

  Show no working. Reply with only the final answer, in \boxed{}.
