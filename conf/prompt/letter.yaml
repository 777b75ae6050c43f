# Multiple choice by generated letter, with reasoning.
template: |-
  {problem}

  {choices}

  Pick the best choice. Reason step by step, and end with "The answer is (X)", where X is its letter.
