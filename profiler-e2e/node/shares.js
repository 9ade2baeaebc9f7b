// Spends 1:3 in two functions for so many milliseconds of CPU time, and speaks as the other workloads do.
const fs = require('node:fs');

function cpuTime() {
  const { user, system } = process.cpuUsage();
  return (user + system) * 1000;
}

// They are too long to be inlined, and are compiled only after the agent has first read the map.
const steps = 'value = (Math.imul(value, 1103515245) + 12345) | 0;'.repeat(60);
const make = (name, rounds) =>
  new Function(`return function ${name}(value) { for (let i = 0; i < ${rounds}; i++) { ${steps} } return value; }`)();

function alternate() {
  fs.writeSync(1, 'ready\n');
  fs.readSync(0, Buffer.alloc(1));
  const [onePart, threeParts] = [make('onePart', 20000), make('threeParts', 60000)];
  let [one, three, value] = [0, 0, 1];
  while (one + three < process.argv[2] * 1e6) {
    const start = cpuTime();
    value = onePart(value);
    const middle = cpuTime();
    value = threeParts(value);
    one += middle - start;
    three += cpuTime() - middle;
  }
  fs.writeSync(1, `one ${one}\nthree ${three}\n`);
  fs.readFileSync(0);
}

alternate();
