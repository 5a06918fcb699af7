# BUS_URL and DATABASE_URL override these two. Passwords belong there, not here.
url: memory://
# database_url: postgres://shop@localhost:5432/shop

source: /shop
drain_timeout: 20s

topics:
  shop.order-placed:
    subscriptions:
      billing:
        listener_count: 8
        timeout: 1m
        retry:
          max_attempts: 10
          delay: 250ms
