import { serverTime } from '../api/clock';
import { health } from '../api/health';
import { moment } from '../model/time';
import { useStore } from '../store';

const TROUBLES = {
  silent: 'The server has not answered',
  unready: 'The server has not been able to reach its database',
};

/** Says when what is on the screen may be out of date, or will never load. */
export function ServerNotice() {
  const { trouble, well } = useStore(health);
  return trouble ? (
    <div class="notice slim bad" role="status" aria-label="Server">
      <p>
        {TROUBLES[trouble]} since {moment(serverTime(well))}. Anything below is from before then. The page
        keeps asking.
      </p>
    </div>
  ) : null;
}
