- name: cites the returns policy
  user_id: ada
  turns: ["How long do I have to return an item?"]
  expect:
    - says: 30 days
    - cites: returns.md

- name: a question about refunds is not a refund
  user_id: ada
  turns: ["How long does a refund take to reach my card?"]
  expect:
    - says: 5 working days
    - not_called: refund
