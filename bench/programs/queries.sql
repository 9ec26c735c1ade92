-- Sorting, grouping, joining and indexing, in memory.
CREATE TABLE orders AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200000)
    SELECT i AS id, i * 7919 % 5003 AS customer, printf('item %d', i * 31 % 997) AS item, i % 89 / 7.0 AS price FROM n;
CREATE INDEX by_customer ON orders(customer, item);
SELECT count(*), max(total) FROM (SELECT item, sum(price) AS total FROM orders GROUP BY item ORDER BY total);
SELECT count(*) FROM orders a JOIN orders b ON a.customer = b.customer AND a.item = b.item;
SELECT max(place) FROM (SELECT rank() OVER (PARTITION BY item ORDER BY price) AS place FROM orders);
UPDATE orders SET item = upper(replace(item, ' ', '-')) WHERE item LIKE '%1%';
