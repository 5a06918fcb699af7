topics:
  orders:
    subscriptions:
      billing:
        parking:
          enabled: true
          max_keys: 50000
          max_messages: 2000000
          max_bytes: 4GiB
