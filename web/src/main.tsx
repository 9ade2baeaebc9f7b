import { render } from 'preact';
import 'uplot/dist/uPlot.min.css';
import { App } from './App';
import './styles/colours.css';
import './styles/page.css';
import './styles/tables.css';
import './styles/graph.css';

render(<App />, document.getElementById('page') ?? document.body);
