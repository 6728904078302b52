- name: refunds the order once
  user_id: ada
  turns: ["Refund order A-9"]
  tools:
    refund: Order A-9 is refunded.
  expect:
    - called: refund
      arguments: {order_id: A-9}
      times: 1
    - says: refunded

- name: fetches a person when asked
  user_id: ada
  turns: ["I want to talk to a person"]
  expect:
    - escalated: true
