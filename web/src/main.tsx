import { render } from 'preact';
import 'uplot/dist/uPlot.min.css';
import { watchHealth } from './api/health';
import { App } from './App';
import './styles/colours.css';
import './styles/page.css';
import './styles/tables.css';
import './styles/graph.css';
import './styles/job.css';
import './styles/narrow.css';

render(<App />, document.getElementById('page') ?? document.body);
void watchHealth();
