# The experiments that the examples use: manyarms apply examples/shop.yaml
headline:
  arms:
    - {name: plain, payload: {text: A good mug}}
    - {name: warm, payload: {text: Keeps your tea warm to the last page}}
  control: plain
  sticky: 1h

prices:
  arms:
    - {name: -10%, multiplier: 0.9}
    - {name: list, multiplier: 1}
    - {name: +10%, multiplier: 1.1}
  items: {category: category}
  reward: {max: 10, aggregate: sum, window: 24h}
