template: '{problem}'
