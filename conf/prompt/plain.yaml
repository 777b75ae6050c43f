name: plain
template: '{problem}'
