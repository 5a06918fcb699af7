# Every key there is.
url: kafka://billing:s3cret@kafka-1:9092,kafka-2:9092
database_url: postgres://billing:s3cret@db:5432/billing
source: /billing
drain_timeout: 45s
topics:
  orders.order-paid:
    partitions: 12
    retention: 7d
    retention_bytes: 1GiB
    compact: true
    partitioner: fnv1a
    allow_no_subscribers: true
    subscriptions:
      billing:
        listener_count: 32
        group_id: billing-v2
        start: earliest
        unordered: true
        retry:
          max_attempts: 10
          delay: 250ms
          max_delay: 1m
        timeout: 30s
        ttl: 1h
        tombstones: true
        window: 4096
        max_bytes: 16MiB
      audit:
  legacy:
    exchange: shop
    routing_key: order.created
    subscriptions:
      importer:
        queue: shop-orders
