// Shows a flame graph of the querier in Grafana's panel. With `import`, Grafana's packages give a blank page.
const React = require('react');
const { createRoot } = require('react-dom/client');
const { createDataFrame, createTheme, ThemeContext } = require('@grafana/data');
const { GlobalStyles, PortalContainer } = require('@grafana/ui');
const { FlameGraph } = require('@grafana/flamegraph');

// The panel takes a row for each bar, depth first. In Grafana, the data source makes those from the levels.
function rows({ names, levels }) {
  const bars = levels.flatMap(({ values }, level) => {
    let end = 0;
    return Array.from({ length: values.length / 4 }, (_, index) => {
      const [gap, value, self, name] = values.slice(4 * index, 4 * index + 4).map(Number);
      end += gap + value;
      return { level, start: end - value, value, self, label: names[name] };
    });
  });
  return bars.sort((a, b) => a.start - b.start || a.level - b.level);
}

window.show = (flamegraph) => {
  const bars = rows(flamegraph);
  const field = (name, config = {}) => ({ name, config, values: bars.map((bar) => bar[name]) });
  const data = createDataFrame({
    fields: [field('level'), field('value', { unit: 'ns' }), field('self', { unit: 'ns' }), field('label')],
  });
  const theme = createTheme();
  createRoot(document.getElementById('panel')).render(
    React.createElement(
      ThemeContext.Provider,
      { value: theme },
      React.createElement(GlobalStyles),
      React.createElement(PortalContainer),
      React.createElement(FlameGraph, { data, getTheme: () => theme, disableCollapsing: true }),
    ),
  );
};
