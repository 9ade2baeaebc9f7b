/** The agents' health, and what is wrong with each. */

import { get } from '../api/client';
import { useAnswer } from '../api/hooks';
import type { Agent } from '../api/types';
import { counted, sentence, span, visible, wholePercent } from '../model/format';
import { Table, Switch } from '../parts/controls';
import { AgentCommand, Empty, Loaded } from '../parts/states';
import { usePlace } from '../place';
import { moment } from '../model/time';

const FILTERS = [
  ['current', 'Live and lost'],
  ['troubled', 'With problems'],
  ['all', 'Also stopped and replaced'],
] as const;

export async function loadAgents(_: null, signal: AbortSignal): Promise<Agent[]> {
  return (await get<{ agents: Agent[] }>('agents', {}, signal)).agents;
}

const pause = () => 5000;
const isTroubled = (agent: Agent) => agent.problems.length > 0;
const isCurrent = (agent: Agent) => agent.status === 'live' || agent.status === 'lost';

export function Agents() {
  return (
    <Loaded answer={useAnswer(loadAgents, null, pause)}>
      {(agents) =>
        agents.length > 0 ? (
          <Fleet agents={agents} />
        ) : (
          <Empty title="No agents">
            <p>None has had contact with this server in the last 24 hours. Start one:</p>
            <AgentCommand />
          </Empty>
        )
      }
    </Loaded>
  );
}

function Fleet({ agents }: { agents: Agent[] }) {
  const { status } = usePlace();
  const shown = status === 'all' ? agents : agents.filter(status === 'troubled' ? isTroubled : isCurrent);
  const count = (status: string) => agents.filter((it) => it.status === status).length;
  return (
    <section>
      <div class="heading">
        <h2>
          {counted(count('live'), 'live agent')}, {count('lost')} lost, {agents.filter(isTroubled).length}{' '}
          with problems
        </h2>
        <Switch label="Show" name="status" choices={FILTERS} />
      </div>
      <Table
        class="agents cards"
        label="Agents"
        titles={[
          'Node',
          'Status',
          'What is wrong',
          'Last contact',
          '#Whole stacks',
          '#Clock skew',
          '#Unsent',
          'Drops',
          'Version',
        ]}
      >
        <tbody>
          {[...shown.filter(isTroubled), ...shown.filter((it) => !isTroubled(it))].map((agent) => (
            <Row key={agent.instance} agent={agent} />
          ))}
        </tbody>
      </Table>
      {shown.length === 0 && <p class="quiet">There are none.</p>}
    </section>
  );
}

function Row({ agent }: { agent: Agent }) {
  const drops = Object.entries(agent.drops).filter(([, count]) => count > 0);
  return (
    <tr>
      <th scope="row" title={`Instance ${agent.instance}`}>
        {visible(agent.node)}
        <small class="line">{visible(agent.scope)}</small>
      </th>
      <td>
        <span class={`badge ${agent.status}`}>{agent.status}</span>
      </td>
      <td class="problems">
        {agent.problems.map((problem) => (
          <p key={problem} class="bad-text">
            {visible(sentence(problem))}
          </p>
        ))}
        {!isTroubled(agent) && <span class="quiet">Nothing reported</span>}
      </td>
      <td class="nowrap">{moment(agent.last_contact)}</td>
      <td class="number">{agent.whole_stacks === null ? '–' : wholePercent(agent.whole_stacks)}</td>
      <td class="number">{(agent.clock_skew < 0 ? '−' : '') + span(Math.abs(agent.clock_skew))}</td>
      <td class="number">{agent.unsent_batches}</td>
      <td>
        {drops.length === 0 && <span class="quiet">None</span>}
        {drops.map(([reason, count]) => (
          <small key={reason} class="line">
            {visible(reason)}: {count.toLocaleString('en')}
          </small>
        ))}
      </td>
      <td>
        {visible(agent.version)}
        <small class="line">{visible(`Linux ${agent.kernel}, ${agent.architecture}`)}</small>
        <small class="line">{visible(agent.features.join(', '))}</small>
      </td>
    </tr>
  );
}
